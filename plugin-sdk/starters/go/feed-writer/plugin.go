package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	// Added to every entry.
	Tag *string `json:"tag"`
}

func (p *plugin) Write(event feedweir.Event, feed feedweir.Feed, draft feedweir.Entry) ([]feedweir.Entry, error) {
	if p.Tag != nil {
		draft.Tags = append(draft.Tags, *p.Tag)
	}
	return []feedweir.Entry{draft}, nil
}

func init() { feedweir.ExportFeedWriter(&plugin{}) }
