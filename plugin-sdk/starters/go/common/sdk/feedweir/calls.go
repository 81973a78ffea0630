//go:build !wasip1

package feedweir

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strconv"
)

type recorded struct {
	Status            int
	ContentType, Body string
}

type call struct {
	Settings string
	Event    Event
	Feed     Feed
	Entry    Published
	Record   *recorded
	Replies  map[string]recorded
}

// UnmarshalJSON reads a name and a value from a list of two.
func (a *Attribute) UnmarshalJSON(pair []byte) error {
	if len(pair) > 0 && pair[0] == '{' {
		return json.Unmarshal(pair, (*struct{ Name, Value string })(a))
	}
	return json.Unmarshal(pair, &[]*string{&a.Name, &a.Value})
}

// AnswerCalls answers the calls in the file $CALLS into $ANSWERS, for feedweir plugin test --native.
// Each has a process of its own, since a plugin cannot be given settings twice.
func AnswerCalls() {
	var calls []call
	check(json.Unmarshal(must(os.ReadFile(os.Getenv("CALLS"))), &calls))
	file := os.Getenv("ANSWERS")
	if index, err := strconv.Atoi(os.Getenv("FEEDWEIR_CALL")); err == nil {
		check(os.WriteFile(file, must(json.Marshal(calls[index].answer())), 0o600))
		return
	}
	answers := make([]json.RawMessage, len(calls))
	for index := range calls {
		one := exec.Command(must(os.Executable()))
		one.Env = append(os.Environ(), "FEEDWEIR_CALL="+strconv.Itoa(index))
		one.Stdout, one.Stderr = os.Stdout, os.Stderr
		check(one.Run())
		answers[index] = must(os.ReadFile(file))
	}
	check(os.WriteFile(file, must(json.Marshal(answers)), 0o600))
}

func check(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func (c call) answer() (answer object) {
	failure := "refused"
	defer func() {
		if cause := recover(); cause != nil {
			answer = object{failure: describePanic(cause)}
		}
	}()
	err := Configure(exportedPlugin(), c.Settings)
	if err == nil {
		failure = "error"
		answer, err = c.work()
	}
	if err != nil {
		return object{failure: err.Error()}
	}
	return answer
}

func (c call) work() (object, error) {
	switch {
	case exported.filter != nil:
		verdict, err := exported.filter.Evaluate(c.Event)
		if verdict.Keep {
			return object{"keep": append([]string{}, verdict.Tags...)}, err
		}
		return object{"drop": optional(verdict.Reason)}, err
	case exported.builder != nil:
		links, err := exported.builder.Links(c.Event, c.Feed)
		return object{"links": each(links, linkOut)}, err
	case exported.writer != nil:
		entries, err := exported.writer.Write(c.Event, c.Feed, c.Entry.Entry)
		return object{"entries": each(entries, entryOut)}, err
	}
	var record *Reply
	if c.Record != nil {
		record = c.Record.reply()
	}
	messages, err := exported.processor.Process(c.Entry, record, c.get)
	return object{"messages": each(messages, messageOut)}, err
}

func (c call) get(server Server, path string) (Reply, error) {
	name := [...]string{"fetch", "destination"}[server]
	if found, ok := c.Replies[name+" "+path]; ok {
		return *found.reply(), nil
	}
	return Reply{}, fmt.Errorf("it asks for %q, which `replies.%s` does not have", path, name)
}

func (r recorded) reply() *Reply { return &Reply{r.Status, r.ContentType, []byte(r.Body)} }

func each[T any](items []T, out func(T) any) []any {
	all := make([]any, len(items))
	for i, item := range items {
		all[i] = out(item)
	}
	return all
}

func optional(text string) any {
	if text == "" {
		return nil
	}
	return text
}

func linkOut(link Link) any { return object{"name": link.Name, "href": link.Href} }

func entryOut(e Entry) any {
	return object{
		"kind": e.Kind, "action": e.Action, "uuid": e.UUID, "title": e.Title, "category": e.Category,
		"links": each(e.Links, linkOut), "tags": append([]string{}, e.Tags...), "content": e.Content,
		"attributes": each(e.Attributes, func(a Attribute) any { return []string{a.Name, a.Value} }),
	}
}

func messageOut(m Message) any {
	headers := [][]string{}
	for name, value := range m.Headers {
		headers = append(headers, []string{name, value})
	}
	return object{
		"body": string(m.Body), "method": optional(m.Method), "path": optional(m.Path), "key": optional(m.Key),
		"headers": headers,
	}
}
