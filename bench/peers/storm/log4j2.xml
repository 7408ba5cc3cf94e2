<!-- Storm's launcher and supervisor set both properties. All workers share one file. -->
<Configuration shutdownHook="disable">
  <Appenders>
    <File name="file" fileName="${sys:storm.log.dir}/${sys:logfile.name}">
      <PatternLayout pattern="%d %pid %p %c{1} %m%n"/>
    </File>
  </Appenders>
  <Loggers>
    <Logger name="org.apache.storm.shade" level="warn"/>
    <Root level="info">
      <AppenderRef ref="file"/>
    </Root>
  </Loggers>
</Configuration>
