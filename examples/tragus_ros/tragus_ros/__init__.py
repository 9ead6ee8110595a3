"""The ROS 2 node of Tragus."""
