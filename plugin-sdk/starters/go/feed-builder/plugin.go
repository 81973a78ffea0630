package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	Base string `json:"base" doc:"Put before every link."`
}

func (p *plugin) Links(event feedweir.Event, feed feedweir.Feed) ([]feedweir.Link, error) {
	links := feed.Links(event)
	for i := range links {
		links[i].Href = p.Base + links[i].Href
	}
	return links, nil
}

func init() {
	feedweir.Describe("0.1.0", "Puts a base before each link.")
	feedweir.ExportFeedBuilder(&plugin{})
}
