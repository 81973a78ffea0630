package feedweir

// The processor's part of the canonical ABI.

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"unsafe"
)

// Sizes in words.
const (
	messageWords = 14
	lookupWords  = 8
)

//go:wasmexport feedweir:plugin/processor@1.1.0#configure
func configureProcessor(settings *byte, length uint32) unsafe.Pointer {
	return configure(exported.processor, settings, length)
}

//go:wasmexport feedweir:plugin/processor@1.1.0#process
func process(arguments uint32) unsafe.Pointer {
	in := cursor(arguments)
	entry := in.published()
	var record *Reply
	if byte(*in.next()) != 0 {
		reply := in.reply()
		record = &reply
	}
	return answer(func() ([]Message, error) { return exported.process(entry, record) }, (*cursor).putMessages)
}

//go:wasmimport feedweir:plugin/lookup@1.1.0 get
func hostGet(server uint32, path string, result unsafe.Pointer)

func get(server Server, path string) (Reply, error) {
	result := allocate(4 * lookupWords)
	hostGet(uint32(server), strings.ToValidUTF8(path, "\uFFFD"), result)
	in := cursor(uintptr(result))
	if byte(*in.next()) != 0 {
		return Reply{}, errors.New(in.text())
	}
	return in.reply(), nil
}

func (c *cursor) published() (p Published) {
	p.ID, p.Kind, p.Action, p.UUID = c.text(), c.text(), c.text(), c.text()
	p.Subject, _ = c.option()
	p.Time, p.Title, p.Category = c.text(), c.text(), c.text()
	p.Links, p.Tags = list(c, (*cursor).link), list(c, (*cursor).text)
	p.Attributes = list(c, (*cursor).attribute)
	if content, isSome := c.option(); isSome {
		p.Content = &content
	}
	return p
}

func (c *cursor) reply() (r Reply) {
	r.Status = int(uint16(*c.next()))
	r.ContentType, _ = c.option()
	// Text and bytes are laid out alike.
	c.next()
	address := *c.next()
	r.Body = slices.Clone(unsafe.Slice((*byte)(pointer(address)), *c.next()))
	return r
}

func (c *cursor) putMessages(messages []Message) {
	putList(c, messages, messageWords, func(c *cursor, m Message) {
		const bytesCase = 1
		c.putWord(bytesCase)
		c.putWord(uint32(uintptr(unsafe.Pointer(unsafe.SliceData(m.Body)))))
		c.putWord(uint32(len(m.Body)))
		for _, text := range [...]string{m.Method, m.Path, m.Key} {
			c.putFlag(text != "")
			c.putText(text)
		}
		putList(c, slices.Sorted(maps.Keys(m.Headers)), pairWords, func(c *cursor, name string) {
			c.putText(name)
			c.putText(m.Headers[name])
		})
	})
}
