package feedweir

import (
	"encoding/json"
	"fmt"
)

// Published is an entry, as its route has published it.
type Published struct {
	Entry
	ID      string // The same on every delivery.
	Subject string // Whose data it is. Empty if there is none.
	Time    string // When it happened, in RFC 3339.
}

// Attribute gives the value of an attribute, and whether the entry has it.
func (p Published) Attribute(name string) (string, bool) {
	return Event{Attributes: p.Attributes}.Attribute(name)
}

// A Reply is what a server answered.
type Reply struct {
	Status      int // A 2xx, or one that is about the request, such as 404.
	ContentType string
	Body        []byte
}

// JSON unmarshals the body. It is an error if the status is no 2xx.
func (r Reply) JSON(into any) error {
	if r.Status < 200 || r.Status > 299 {
		return fmt.Errorf("the server answered %d", r.Status)
	}
	return json.Unmarshal(r.Body, into)
}

// A Server is one of a sink's two.
type Server uint32

const (
	Fetch       Server = iota // The one that fetch names.
	Destination               // The one that a webhook delivers to.
)

// Get GETs a path, with any query, below a server's URL. Put each value in with [Encode]. If the
// server is down, it never returns: the processor is called again later.
type Get func(server Server, path string) (Reply, error)

// A Message is a request to a webhook, a message to a broker, or a line of a file.
type Message struct {
	Body    []byte
	Method  string            // For a webhook, in place of its method.
	Path    string            // For a webhook: it goes on from its url, and may have a query.
	Key     string            // For a broker: Kafka's key, AMQP's routing key or NATS's subject.
	Headers map[string]string // For a webhook or a broker. One may be content-type.
}
