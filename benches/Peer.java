import com.fasterxml.jackson.core.JsonGenerator;
import com.fasterxml.jackson.databind.ObjectMapper;
import io.debezium.embedded.Connect;
import io.debezium.engine.ChangeEvent;
import io.debezium.engine.DebeziumEngine;
import java.io.BufferedOutputStream;
import java.io.FileOutputStream;
import java.io.FileReader;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.util.List;
import java.util.Properties;
import org.apache.kafka.connect.data.Struct;
import org.apache.kafka.connect.source.SourceRecord;

/** The benchmark's job on Debezium's embedded engine and outbox router, with the filter in plain Java. */
public final class Peer {
    private static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] arguments) throws IOException {
        Properties properties = new Properties();
        properties.load(new FileReader("peer.properties"));
        FileOutputStream file = new FileOutputStream("out.jsonl", true);
        JsonGenerator out = JSON.createGenerator(new BufferedOutputStream(file, 1 << 16)).setRootValueSeparator(null);
        DebeziumEngine<ChangeEvent<SourceRecord, SourceRecord>> engine = DebeziumEngine.create(Connect.class)
                .using(properties)
                .notifying((records, committer) -> {
                    write(records, out, file);
                    for (ChangeEvent<SourceRecord, SourceRecord> record : records) {
                        committer.markProcessed(record);
                    }
                    committer.markBatchFinished();
                })
                .build();
        Runtime.getRuntime().addShutdownHook(new Thread(() -> {
            try {
                engine.close();
            } catch (IOException error) {
                throw new UncheckedIOException(error);
            }
        }));
        engine.run();
    }

    private static void write(List<ChangeEvent<SourceRecord, SourceRecord>> records, JsonGenerator out, FileOutputStream file) {
        try {
            for (ChangeEvent<SourceRecord, SourceRecord> record : records) {
                Struct row = (Struct) record.value().value();
                String[] place = JSON.readTree(row.getString("payload")).path("catchment").asText().split("%");
                if (place.length == 5 && place[0].equalsIgnoreCase("KE") && place[1].equalsIgnoreCase("Kisumu")) {
                    writeLine(row, (String) record.value().key(), record.value().topic(), out);
                }
            }
            out.flush();
            file.getChannel().force(false);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    private static void writeLine(Struct row, String uuid, String kind, JsonGenerator out) throws IOException {
        out.writeStartObject();
        out.writeStringField("kind", kind);
        out.writeStringField("action", row.getString("action"));
        out.writeStringField("uuid", uuid);
        out.writeStringField("subject", row.getString("subject"));
        out.writeStringField("time", row.getString("occurred_at"));
        out.writeStringField("title", "Observation");
        out.writeStringField("category", "observation");
        out.writeObjectFieldStart("links");
        out.writeStringField("rest", "/ws/rest/v1/obs/" + uuid + "?v=full");
        out.writeStringField("fhir", "/ws/fhir/Observation/" + uuid);
        out.writeEndObject();
        out.writeEndObject();
        out.writeRaw('\n');
    }
}
