package main

import "@IDENTIFIER@/sdk/feedweir"

// plugin holds the plugin's settings.
type plugin struct {
	// Without one, every event is kept.
	Ward *string `json:"ward"`
}

func (p *plugin) Evaluate(event feedweir.Event) (feedweir.Verdict, error) {
	if ward, ok := event.Attribute("ward"); p.Ward != nil && (!ok || ward != *p.Ward) {
		return feedweir.Drop("it is not of this ward"), nil
	}
	return feedweir.Keep(), nil
}

func init() { feedweir.ExportFilter(&plugin{}) }
