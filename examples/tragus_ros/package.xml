<?xml version="1.0"?>
<package format="3">
  <name>tragus_ros</name>
  <version>0.5.0</version>
  <description>A ROS 2 node for the Tragus daemon, which finds the direction of a talker.</description>
  <maintainer email="tragus@example.invalid">The Tragus project</maintainer>
  <license>MIT</license>

  <exec_depend>geometry_msgs</exec_depend>
  <exec_depend>launch_ros</exec_depend>
  <exec_depend>launch_xml</exec_depend>
  <exec_depend>rclpy</exec_depend>
  <exec_depend>ros2launch</exec_depend>
  <exec_depend>std_msgs</exec_depend>

  <export>
    <build_type>ament_python</build_type>
  </export>
</package>
