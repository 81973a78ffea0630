// Package feedweir is what a feedweir plugin in Go is written against.
//
// A plugin is a pointer to a struct that holds its settings, which encoding/json fills in. Give it
// the method of [Filter], [FeedBuilder], [FeedWriter] or [Processor], and export it from an init
// function. An error or a panic in that method parks the event.
//
// The package also builds for your own machine, so go test works as usual.
package feedweir

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// A Filter decides whether an event goes out.
type Filter interface {
	Evaluate(event Event) (Verdict, error)
}

// A FeedBuilder gives the links of an event, in the order in which they are published.
type FeedBuilder interface {
	Links(event Event, feed Feed) ([]Link, error)
}

// A FeedWriter gives none, one or up to 1,000 entries in place of the draft.
type FeedWriter interface {
	Write(event Event, feed Feed, draft Entry) ([]Entry, error)
}

// A Processor turns an entry and its record into none, one or up to 1,000 messages. The record is
// nil if it has been deleted, or if the sink has no fetch.
type Processor interface {
	Process(entry Published, record *Reply, get Get) ([]Message, error)
}

// A Configurer is a plugin that checks or prepares its settings once they are read. An error
// refuses them.
type Configurer interface {
	Configure() error
}

var exported struct {
	filter    Filter
	builder   FeedBuilder
	writer    FeedWriter
	processor Processor
	process   func(Published, *Reply) ([]Message, error)
}

// ExportFilter makes plugin the filter. What its fields hold are the defaults of its settings.
func ExportFilter(plugin Filter) { exported.filter = plugin }

// ExportFeedBuilder makes plugin the builder. What its fields hold are the defaults of its settings.
func ExportFeedBuilder(plugin FeedBuilder) { exported.builder = plugin }

// ExportFeedWriter makes plugin the writer. What its fields hold are the defaults of its settings.
func ExportFeedWriter(plugin FeedWriter) { exported.writer = plugin }

// ExportProcessor makes plugin the processor. What its fields hold are the defaults of its settings.
func ExportProcessor(plugin Processor) {
	// Only this function names get, so a plugin of another kind does not import it.
	process := func(entry Published, record *Reply) ([]Message, error) { return plugin.Process(entry, record, get) }
	exported.processor, exported.process = plugin, process
}

// Configure gives a plugin its settings as feedweir does. Only a test needs to call it.
func Configure(plugin any, settings string) error {
	if plugin == nil {
		return errors.New("no init function exports a plugin of the kind that plugin.toml names")
	}
	decoder := json.NewDecoder(strings.NewReader(settings))
	decoder.DisallowUnknownFields()
	var mismatch *json.UnmarshalTypeError
	if err := decoder.Decode(plugin); errors.As(err, &mismatch) {
		return fmt.Errorf("%q: expected %s, found %s", mismatch.Field, mismatch.Type, mismatch.Value)
	} else if err != nil {
		return errors.New(strings.TrimPrefix(err.Error(), "json: "))
	}
	if plugin, ok := plugin.(Configurer); ok {
		return plugin.Configure()
	}
	return nil
}

// Debugf logs detail, which is shown only when the admin asks for it.
func Debugf(format string, args ...any) { log(0, fmt.Sprintf(format, args...)) }

// Infof logs something worth knowing.
func Infof(format string, args ...any) { log(1, fmt.Sprintf(format, args...)) }

// Warnf logs something that may need attention.
func Warnf(format string, args ...any) { log(2, fmt.Sprintf(format, args...)) }

// Errorf logs something that went wrong. It does not fail the call.
func Errorf(format string, args ...any) { log(3, fmt.Sprintf(format, args...)) }
