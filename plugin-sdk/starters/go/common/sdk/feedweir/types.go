package feedweir

import (
	"encoding/json"
	"slices"
)

// A Link is a named way to fetch a record.
type Link struct {
	Name string // Which representation it leads to: rest, fhir.
	Href string // A URL or a path.
}

// An Attribute is a named fact. A value that was not a string is its JSON text.
type Attribute struct {
	Name  string
	Value string
}

// An Event is one change to one resource, as a source reported it.
type Event struct {
	ID         string      // Made when the event is journalled; the same on every retry.
	Source     string      // The source's name in the configuration.
	Kind       string      // What sort of resource changed: org.openmrs.Obs, COMPOSITION.
	Action     string      // CREATED, UPDATED, DELETED, VOIDED, UNVOIDED, RETIRED, UNRETIRED, or the source's own.
	UUID       string      // Of the resource; any text.
	Subject    string      // Whose data it is: a patient, an EHR, a party. Empty if there is none.
	Time       string      // When it happened, in RFC 3339.
	Attributes []Attribute // Further facts.
	Title      string      // The entry's title, where the source is itself a feed.
	Links      []Link      // The entry's links, where the source is itself a feed.
	Tags       []string    // The entry's tags, where the source is itself a feed.
}

// Attribute gives the value of an attribute, and whether the event has it.
func (e Event) Attribute(name string) (string, bool) {
	for _, attribute := range e.Attributes {
		if attribute.Name == name {
			return attribute.Value, true
		}
	}
	return "", false
}

// A Feed is the item of the feed configuration that the event's kind selected.
type Feed struct {
	Title         string // The title of its entries.
	Category      string // The Atom feed that its entries go to.
	LinkTemplates []Link // Links with their placeholders still in them, in the order written.
	Config        string // The feed's whole JSON object, unknown members included.
}

// Links gives the links that feedweir gives with no builder: the templates filled from the event
// or, if there are none, the links that the event came with.
func (f Feed) Links(event Event) []Link {
	if len(f.LinkTemplates) == 0 {
		return slices.Clone(event.Links)
	}
	links := make([]Link, len(f.LinkTemplates))
	for i, template := range f.LinkTemplates {
		links[i] = Link{template.Name, event.Fill(template.Href)}
	}
	return links
}

// ReadConfig unmarshals the feed's JSON object, for members of your own.
func (f Feed) ReadConfig(into any) error {
	return json.Unmarshal([]byte(f.Config), into)
}

// An Entry is what a route publishes. Its subject and time are the event's.
type Entry struct {
	Kind       string      // What sort of resource it names.
	Action     string      // What happened to the resource.
	UUID       string      // Of the resource.
	Title      string      // The Atom entry's title.
	Category   string      // The Atom feed that it goes to.
	Links      []Link      // Where to fetch the record. Names must differ, and no placeholder may be left.
	Tags       []string    // Further Atom category terms.
	Attributes []Attribute // Facts that go out with it. A draft holds those that the route exposes.
	Content    *string     // Unless nil, replaces the Atom content that the links would give.
}

// A Verdict is what a filter decided. The zero value drops the event.
type Verdict struct {
	Keep   bool
	Tags   []string // Added to the entry of an event that is kept.
	Reason string   // Tells the admin why an event is dropped; may be empty.
}

// Keep lets the event go on to the next filter, with tags to add to its entry.
func Keep(tags ...string) Verdict { return Verdict{Keep: true, Tags: tags} }

// Drop publishes nothing, with a reason for the admin.
func Drop(reason string) Verdict { return Verdict{Reason: reason} }
