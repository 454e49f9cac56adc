<?xml version="1.0" encoding="UTF-8"?>
<!-- The tests that use the Java gRPC SDK 5.0.7, which knows only four types of message. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ogive</groupId>
    <artifactId>compat</artifactId>
    <version>0</version>
  </parent>
  <artifactId>grpc507</artifactId>
  <packaging>jar</packaging>

  <dependencies>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-client-java</artifactId>
      <version>5.0.7</version>
    </dependency>
    <dependency>
      <groupId>ogive</groupId>
      <artifactId>java</artifactId>
      <version>0</version>
      <exclusions>
        <!-- The SDK holds classes of the same names, built against its own copy of gRPC. -->
        <exclusion>
          <groupId>org.apache.rocketmq</groupId>
          <artifactId>rocketmq-proto</artifactId>
        </exclusion>
      </exclusions>
    </dependency>
  </dependencies>
</project>
