<!-- An ordinary Storm project: nothing in it names storm-node. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>word-count</artifactId>
  <version>1.0</version>

  <properties>
    <maven.compiler.source>17</maven.compiler.source>
    <maven.compiler.target>17</maven.compiler.target>
    <project.build.sourceEncoding>UTF-8</project.build.sourceEncoding>
  </properties>

  <dependencies>
    <dependency>
      <groupId>org.apache.storm</groupId>
      <artifactId>storm-client</artifactId>
      <version>2.8.3</version>
      <!-- The workers have Storm's own jars. -->
      <scope>provided</scope>
    </dependency>
  </dependencies>

  <build>
    <finalName>word-count</finalName>
  </build>
</project>
