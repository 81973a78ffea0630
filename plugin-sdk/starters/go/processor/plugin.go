package main

import (
	"encoding/json"
	"fmt"

	"@IDENTIFIER@/sdk/feedweir"
)

// plugin holds the plugin's settings.
type plugin struct {
	Clinic *string `json:"clinic" doc:"Named in every order."`
}

func (p *plugin) Process(entry feedweir.Published, record *feedweir.Reply, get feedweir.Get) ([]feedweir.Message, error) {
	if record == nil {
		return nil, nil
	}
	var order struct{ Concept struct{ UUID string } }
	if err := record.JSON(&order); err != nil {
		return nil, err
	}
	found, err := get(feedweir.Destination, "codes/"+feedweir.Encode(order.Concept.UUID))
	if err != nil {
		return nil, err
	} else if found.Status == 404 {
		return nil, fmt.Errorf("the lab has no code for %s", order.Concept.UUID)
	}
	var test struct{ Code string }
	if err := found.JSON(&test); err != nil {
		return nil, err
	}
	body, err := json.Marshal(map[string]any{"order": entry.UUID, "patient": entry.Subject, "test": test.Code, "clinic": p.Clinic})
	return []feedweir.Message{{Path: "orders", Body: body}}, err
}

func init() {
	feedweir.Describe("0.1.0", "Turns an order into a lab's own JSON.")
	feedweir.ExportProcessor(&plugin{})
}
