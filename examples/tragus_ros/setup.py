from setuptools import setup

setup(
    name="tragus_ros",
    version="0.5.0",
    packages=["tragus_ros"],
    data_files=[
        ("share/ament_index/resource_index/packages", ["resource/tragus_ros"]),
        ("share/tragus_ros", ["package.xml"]),
        ("share/tragus_ros/launch", ["launch/tragus.launch.xml"]),
    ],
    entry_points={"console_scripts": ["tragus_node = tragus_ros.node:main"]},
)
