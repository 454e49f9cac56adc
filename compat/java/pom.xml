<?xml version="1.0" encoding="UTF-8"?>
<!-- The tests that use the Java client and mqadmin. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>ogive</groupId>
    <artifactId>compat</artifactId>
    <version>0</version>
  </parent>
  <artifactId>java</artifactId>
  <packaging>jar</packaging>

  <dependencies>
    <dependency>
      <groupId>ogive</groupId>
      <artifactId>harness</artifactId>
      <version>0</version>
    </dependency>
    <dependency>
      <groupId>org.apache.rocketmq</groupId>
      <artifactId>rocketmq-tools</artifactId>
      <version>${rocketmq.version}</version>
    </dependency>
  </dependencies>
</project>
