//go:build !wasip1

package feedweir

import (
	"errors"
	"fmt"
	"os"
)

func log(level uint32, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", [...]string{"debug", "info", "warn", "error"}[level], message)
}

func get(Server, string) (Reply, error) {
	return Reply{}, errors.New("a test gives Process a function of its own")
}
