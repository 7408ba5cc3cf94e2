<!-- Says which jars each program needs. `build` copies them and compiles against them. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>storm-node</groupId>
  <artifactId>bench-peers</artifactId>
  <version>0</version>

  <properties>
    <storm.version>2.8.3</storm.version>
    <flink.version>2.3.0</flink.version>
  </properties>

  <profiles>
    <profile>
      <id>storm</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.storm</groupId>
          <artifactId>storm-server</artifactId>
          <version>${storm.version}</version>
        </dependency>
      </dependencies>
    </profile>

    <profile>
      <id>flink</id>
      <dependencies>
        <dependency>
          <groupId>org.apache.flink</groupId>
          <artifactId>flink-clients</artifactId>
          <version>${flink.version}</version>
        </dependency>
        <dependency>
          <groupId>org.slf4j</groupId>
          <artifactId>slf4j-simple</artifactId>
          <version>1.7.36</version>
        </dependency>
      </dependencies>
    </profile>
  </profiles>
</project>
