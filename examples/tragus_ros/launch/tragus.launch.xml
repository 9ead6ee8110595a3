<launch>
  <arg name="port" default="5577"/>
  <arg name="control" default="/run/tragus/control"/>
  <arg name="sensor_frame_id" default="respeaker_base"/>
  <arg name="lock_timeout_s" default="30"/>

  <node pkg="tragus_ros" exec="tragus_node" name="tragus" output="screen">
    <param name="port" value="$(var port)"/>
    <param name="control" value="$(var control)"/>
    <param name="sensor_frame_id" value="$(var sensor_frame_id)"/>
    <param name="lock_timeout_s" value="$(var lock_timeout_s)"/>
  </node>
</launch>
