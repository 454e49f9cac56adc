<?xml version="1.0" encoding="UTF-8"?>
<!-- The tests that use the Spring Boot starter, with the client that it brings. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ogive</groupId>
    <artifactId>compat</artifactId>
    <version>0</version>
  </parent>
  <artifactId>spring</artifactId>
  <packaging>jar</packaging>

  <dependencies>
    <dependency>
      <groupId>ogive</groupId>
      <artifactId>harness</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-spring-boot-starter</artifactId>
      <version>2.3.6</version>
    </dependency>
  </dependencies>
</project>
