package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	// Put before every link.
	Base string `json:"base"`
}

func (p *plugin) Links(event feedweir.Event, feed feedweir.Feed) ([]feedweir.Link, error) {
	links := feed.Links(event)
	for i := range links {
		links[i].Href = p.Base + links[i].Href
	}
	return links, nil
}

func init() { feedweir.ExportFeedBuilder(&plugin{}) }
