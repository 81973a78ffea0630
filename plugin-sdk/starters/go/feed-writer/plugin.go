package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	Tag *string `json:"tag" doc:"Added to every entry."`
}

func (p *plugin) Write(event feedweir.Event, feed feedweir.Feed, draft feedweir.Entry) ([]feedweir.Entry, error) {
	if p.Tag != nil {
		draft.Tags = append(draft.Tags, *p.Tag)
	}
	return []feedweir.Entry{draft}, nil
}

func init() {
	feedweir.Describe("0.1.0", "Adds a tag to each entry.")
	feedweir.ExportFeedWriter(&plugin{})
}
