//go:build !wasip1

package feedweir

import (
	"fmt"
	"os"
)

func log(level uint32, message string) {
	fmt.Fprintf(os.Stderr, "%s: %s\n", [...]string{"debug", "info", "warn", "error"}[level], message)
}
