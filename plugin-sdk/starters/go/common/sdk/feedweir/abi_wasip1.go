package feedweir

// The component model's canonical ABI for wit/plugin.wit. In memory, every value of that interface
// is a run of 32-bit words: a string or a list is an address and a length, a record is its fields
// in order, and an option, a result or a variant is a case number and then its payload.

import (
	"strings"
	"unicode/utf8"
	"unsafe"
)

// Sizes in words. The largest result is a verdict that drops with a reason.
const (
	textWords   = 2
	pairWords   = 4
	entryWords  = 19
	testWords   = 6
	resultWords = 5
)

// Packaging keeps the exports of the kind that plugin.toml names, and ignores the others.

//go:wasmexport feedweir:plugin/filter@1.1.0#configure
func configureFilter(settings *byte, length uint32) unsafe.Pointer {
	return configure(exported.filter, settings, length)
}

//go:wasmexport feedweir:plugin/feed-builder@1.1.0#configure
func configureBuilder(settings *byte, length uint32) unsafe.Pointer {
	return configure(exported.builder, settings, length)
}

//go:wasmexport feedweir:plugin/feed-writer@1.1.0#configure
func configureWriter(settings *byte, length uint32) unsafe.Pointer {
	return configure(exported.writer, settings, length)
}

func configure(plugin any, settings *byte, length uint32) unsafe.Pointer {
	text := string(unsafe.Slice(settings, length))
	return answer(func() (any, error) { return nil, Configure(plugin, text) }, func(*cursor, any) {})
}

//go:wasmexport feedweir:plugin/filter@1.1.0#evaluate
func evaluate(arguments uint32) unsafe.Pointer {
	in := cursor(arguments)
	event := in.event()
	return answer(func() (Verdict, error) { return exported.filter.Evaluate(event) }, (*cursor).putVerdict)
}

//go:wasmexport feedweir:plugin/selector@1.1.0#select
func selectEvents() unsafe.Pointer {
	return answer(func() (Selector, error) {
		if filter, ok := exported.filter.(SelectingFilter); ok {
			return filter.Select(), nil
		}
		return nil, nil
	}, (*cursor).putSelector)
}

//go:wasmexport feedweir:plugin/feed-builder@1.1.0#links
func links(arguments uint32) unsafe.Pointer {
	in := cursor(arguments)
	event, feed := in.event(), in.feed()
	return answer(func() ([]Link, error) { return exported.builder.Links(event, feed) }, (*cursor).putLinks)
}

//go:wasmexport feedweir:plugin/feed-writer@1.1.0#write
func write(arguments uint32) unsafe.Pointer {
	in := cursor(arguments)
	event, feed, draft := in.event(), in.feed(), in.entry()
	call := func() ([]Entry, error) { return exported.writer.Write(event, feed, draft) }
	return answer(call, (*cursor).putEntries)
}

//go:wasmexport feedweir:plugin/description@1.1.0#describe
func describe() unsafe.Pointer { return answer(description, (*cursor).putText) }

//go:wasmimport feedweir:plugin/log@1.1.0 log
func hostLog(level uint32, message string)

func log(level uint32, message string) { hostLog(level, strings.ToValidUTF8(message, "\uFFFD")) }

// answered keeps the strings that a result points to from the collector.
var answered any

// answer lays out a result<T, string>. No Go code runs between the return and the host's reading
// it, so the arena can be rewound beforehand and there is no need for a post-return function.
func answer[T any](call func() (T, error), put func(*cursor, T)) (result unsafe.Pointer) {
	answered = nil
	rewind()
	defer rewind()
	result = allocate(4 * resultWords)
	fail := func(message string) {
		message = strings.ToValidUTF8(message, "\uFFFD")
		answered = message
		out := cursor(uintptr(result))
		out.putWord(1)
		out.putText(message)
	}
	defer func() {
		if cause := recover(); cause != nil {
			fail(describePanic(cause))
		}
	}()
	value, err := call()
	if err != nil {
		fail(err.Error())
		return result
	}
	answered = value
	out := cursor(uintptr(result))
	out.putWord(0)
	put(&out, value)
	return result
}

// A cursor is the address of the next word to read or write.
type cursor uint32

func (c *cursor) next() *uint32 {
	*c += 4
	return (*uint32)(pointer(uint32(*c - 4)))
}

// text copies, so that a plugin may keep what it is given.
func (c *cursor) text() string {
	address := *c.next()
	return string(unsafe.Slice((*byte)(pointer(address)), *c.next()))
}

func (c *cursor) option() (text string, isSome bool) {
	// A case number is one byte, and the rest of its word is left as it was.
	if byte(*c.next()) == 0 {
		*c += 4 * textWords
		return "", false
	}
	return c.text(), true
}

func list[T any](c *cursor, item func(*cursor) T) []T {
	in := cursor(*c.next())
	items := make([]T, *c.next())
	for i := range items {
		items[i] = item(&in)
	}
	return items
}

func (c *cursor) link() Link           { return Link{c.text(), c.text()} }
func (c *cursor) attribute() Attribute { return Attribute{c.text(), c.text()} }

func (c *cursor) event() (e Event) {
	e.ID, e.Source, e.Kind, e.Action, e.UUID = c.text(), c.text(), c.text(), c.text(), c.text()
	e.Subject, _ = c.option()
	e.Time, e.Attributes = c.text(), list(c, (*cursor).attribute)
	e.Title, _ = c.option()
	e.Links, e.Tags = list(c, (*cursor).link), list(c, (*cursor).text)
	return e
}

func (c *cursor) feed() Feed {
	return Feed{c.text(), c.text(), list(c, (*cursor).link), c.text()}
}

func (c *cursor) entry() (e Entry) {
	e.Kind, e.Action, e.UUID, e.Title, e.Category = c.text(), c.text(), c.text(), c.text(), c.text()
	e.Links, e.Tags = list(c, (*cursor).link), list(c, (*cursor).text)
	e.Attributes = list(c, (*cursor).attribute)
	if content, isSome := c.option(); isSome {
		e.Content = &content
	}
	return e
}

func (c *cursor) putWord(word uint32) { *c.next() = word }

func (c *cursor) putFlag(flag bool) {
	if flag {
		c.putWord(1)
	} else {
		c.putWord(0)
	}
}

func (c *cursor) putText(text string) {
	if !utf8.ValidString(text) {
		panic("the result holds a string that is not UTF-8")
	}
	c.putWord(uint32(uintptr(unsafe.Pointer(unsafe.StringData(text)))))
	c.putWord(uint32(len(text)))
}

func (c *cursor) putOption(text *string) {
	if text == nil {
		c.putWord(0)
		*c += 4 * textWords
		return
	}
	c.putWord(1)
	c.putText(*text)
}

func putList[T any](c *cursor, items []T, words int, put func(*cursor, T)) {
	out := cursor(uintptr(allocate(uintptr(4 * words * len(items)))))
	c.putWord(uint32(out))
	c.putWord(uint32(len(items)))
	for _, item := range items {
		put(&out, item)
	}
}

func (c *cursor) putVerdict(verdict Verdict) {
	switch {
	case verdict.Keep:
		c.putWord(0)
		putList(c, verdict.Tags, textWords, (*cursor).putText)
	case verdict.Reason == "":
		c.putWord(1)
		c.putOption(nil)
	default:
		c.putWord(1)
		c.putOption(&verdict.Reason)
	}
}

func (c *cursor) putSelector(selector Selector) {
	c.putFlag(selector != nil)
	putList(c, selector, textWords, func(c *cursor, all []Condition) {
		putList(c, all, testWords, (*cursor).putCondition)
	})
}

func (c *cursor) putCondition(condition Condition) {
	c.putWord(uint32(condition.field))
	c.putText(condition.attribute)
	putList(c, condition.anyOf, textWords, (*cursor).putText)
	c.putFlag(condition.orAbsent)
}

func (c *cursor) putLinks(links []Link) {
	putList(c, links, pairWords, func(c *cursor, link Link) {
		c.putText(link.Name)
		c.putText(link.Href)
	})
}

func (c *cursor) putEntries(entries []Entry) {
	putList(c, entries, entryWords, func(c *cursor, e Entry) {
		for _, text := range [...]string{e.Kind, e.Action, e.UUID, e.Title, e.Category} {
			c.putText(text)
		}
		c.putLinks(e.Links)
		putList(c, e.Tags, textWords, (*cursor).putText)
		putList(c, e.Attributes, pairWords, func(c *cursor, attribute Attribute) {
			c.putText(attribute.Name)
			c.putText(attribute.Value)
		})
		c.putOption(e.Content)
	})
}
