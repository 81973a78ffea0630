import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import io.debezium.embedded.Connect;
import io.debezium.engine.DebeziumEngine;
import java.io.FileReader;
import java.io.IOException;
import java.io.PrintStream;
import java.util.Properties;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.storage.SimpleHeaderConverter;
import org.apache.kafka.connect.storage.StringConverter;

/** Writes what Kafka Connect would send for each record of Debezium's outbox router, with StringConverter. */
public final class Router {
    public static void main(String[] arguments) throws IOException {
        Properties properties = new Properties();
        properties.load(new FileReader("peer.properties"));
        PrintStream out = new PrintStream("out.jsonl", UTF_8);
        DebeziumEngine.create(Connect.class).using(properties).notifying(event -> out.println(line(event.value()))).build().run();
    }

    private static ObjectNode line(SourceRecord record) {
        StringConverter converter = new StringConverter();
        ObjectNode line = new ObjectMapper().createObjectNode().put("topic", record.topic());
        line.put("key", text(converter.fromConnectData(record.topic(), record.keySchema(), record.key())));
        line.put("value", text(converter.fromConnectData(record.topic(), record.valueSchema(), record.value())));
        ObjectNode headers = line.putObject("headers");
        record.headers().forEach(header -> headers.put(header.key(),
                text(new SimpleHeaderConverter().fromConnectHeader(record.topic(), header.key(), header.schema(), header.value()))));
        return line;
    }

    private static String text(byte[] bytes) {
        return bytes == null ? null : new String(bytes, UTF_8);
    }
}
