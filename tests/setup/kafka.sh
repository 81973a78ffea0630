# shellcheck shell=bash
# Apache Kafka from Maven Central, with the tests' own client compiled against it. Sourced after tools.sh.

install_kafka() {
  local folder=${tools:?}/kafka version=4.1.1
  export FEEDWEIR_TEST_KAFKA="$folder:$folder/$version/*"
  { has javac && has mvn; } || apt_install default-jdk-headless maven
  if [ ! -e "$folder/$version/complete" ]; then
    echo "tests/run: installing from Maven Central into $folder: Kafka $version"
    mkdir -p "$folder"
    cat >"$folder/pom.xml" <<END
<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId><artifactId>kafka</artifactId><version>1</version>
<dependencies><dependency><groupId>org.apache.kafka</groupId><artifactId>kafka_2.13</artifactId><version>$version</version>
</dependency></dependencies></project>
END
    mvn -q -B -f "$folder/pom.xml" dependency:copy-dependencies -DoutputDirectory="$version" >&2 ||
      give_up "Maven could not fetch Kafka $version"
    touch "$folder/$version/complete"
  fi
  cmp -s tests/clients/Kafka.java "$folder/compiled.txt" ||
    { javac -proc:none -Xlint:all,-path -Werror -cp "$FEEDWEIR_TEST_KAFKA" -d "$folder" tests/clients/Kafka.java &&
      cp tests/clients/Kafka.java "$folder/compiled.txt"; } || give_up "Kafka $version needs Java 17 or later"
}
