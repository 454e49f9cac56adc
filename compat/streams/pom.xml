<?xml version="1.0" encoding="UTF-8"?>
<!-- The tests that use RocketMQ Streams, with the client that it brings. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ogive</groupId>
    <artifactId>compat</artifactId>
    <version>0</version>
  </parent>
  <artifactId>streams</artifactId>
  <packaging>jar</packaging>

  <dependencies>
    <dependency>
      <groupId>ogive</groupId>
      <artifactId>harness</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-streams</artifactId>
      <version>1.1.1</version>
    </dependency>
  </dependencies>
</project>
