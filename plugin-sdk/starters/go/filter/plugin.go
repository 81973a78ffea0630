package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	Ward *string `json:"ward" doc:"Without one, every event is kept."`
}

func (p *plugin) Evaluate(event feedweir.Event) (feedweir.Verdict, error) {
	if ward, ok := event.Attribute("ward"); p.Ward != nil && (!ok || ward != *p.Ward) {
		return feedweir.Drop("it is not of this ward"), nil
	}
	return feedweir.Keep(), nil
}

func init() {
	feedweir.Describe("0.1.0", "Keeps the events of one ward.")
	feedweir.ExportFilter(&plugin{})
}
