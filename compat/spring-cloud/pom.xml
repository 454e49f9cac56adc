<?xml version="1.0" encoding="UTF-8"?>
<!-- The tests that use Spring Cloud Stream's binder, with the client that it brings. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ogive</groupId>
    <artifactId>compat</artifactId>
    <version>0</version>
  </parent>
  <artifactId>spring-cloud</artifactId>
  <packaging>jar</packaging>

  <dependencies>
    <dependency>
      <groupId>ogive</groupId>
      <artifactId>harness</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>com.alibaba.cloud</groupId>
      <artifactId>spring-cloud-starter-stream-rocketmq</artifactId>
      <version>2023.0.3.3</version>
    </dependency>
  </dependencies>
</project>
