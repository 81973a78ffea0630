import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.time.Duration;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.internals.BuiltInPartitioner;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;

/**
 * Kafka's own client.
 *
 * <pre>
 * Kafka ADDRESS create TOPIC PARTITIONS REPLICAS [KEY=VALUE]...    REPLICAS is like 2,1, with the leader first
 * Kafka ADDRESS read                                               prints all that is stored, as JSON Lines
 * </pre>
 */
public final class Kafka {
    public static void main(String[] arguments) throws Exception {
        Map<String, Object> settings = Map.of("bootstrap.servers", arguments[0]);
        if (arguments[1].equals("create")) {
            create(settings, arguments);
        } else {
            read(settings);
        }
    }

    private static void create(Map<String, Object> settings, String[] arguments) throws Exception {
        List<Integer> replicas = Stream.of(arguments[4].split(",")).map(Integer::valueOf).toList();
        Map<Integer, List<Integer>> partitions = new HashMap<>();
        for (int partition = 0; partition < Integer.parseInt(arguments[3]); partition++) {
            partitions.put(partition, replicas);
        }
        Map<String, String> own = new HashMap<>();
        Arrays.stream(arguments).skip(5).map(pair -> pair.split("=")).forEach(pair -> own.put(pair[0], pair[1]));
        try (Admin admin = Admin.create(settings)) {
            while (admin.describeCluster().nodes().get().size() < replicas.size()) {
                Thread.sleep(100);
            }
            admin.createTopics(List.of(new NewTopic(arguments[2], partitions).configs(own))).all().get();
        }
    }

    private static void read(Map<String, Object> settings) {
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            var topics = consumer.listTopics();
            var all = topics.values().stream().flatMap(List::stream).map(own -> new TopicPartition(own.topic(), own.partition())).toList();
            consumer.assign(all);
            consumer.seekToBeginning(all);
            var ends = consumer.endOffsets(all);
            ObjectMapper json = new ObjectMapper();
            while (all.stream().anyMatch(partition -> consumer.position(partition) < ends.get(partition))) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    int byJava = BuiltInPartitioner.partitionForKey(record.key().getBytes(UTF_8), topics.get(record.topic()).size());
                    ObjectNode line = json.createObjectNode().put("topic", record.topic()).put("key", record.key());
                    line.put("value", record.value()).put("partition", record.partition()).put("by_java", byJava);
                    ObjectNode headers = line.putObject("headers");
                    record.headers().forEach(header -> headers.put(header.key(), new String(header.value(), UTF_8)));
                    System.out.writeBytes((line + "\n").getBytes(UTF_8));
                }
            }
            System.out.flush();
        }
    }
}
