package feedweir

import (
	"fmt"
	"path"
	"runtime"
	"strings"
)

// describePanic gives a panic's cause, the innermost line of package main, and then the stack.
// It must be called by the function that has recovered.
func describePanic(cause any) string {
	callers, place, stack := make([]uintptr, 64), "", ""
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers)])
	for frame, more := frames.Next(); more; frame, more = frames.Next() {
		if strings.Contains(frame.Function, "/sdk/feedweir.") {
			if place != "" {
				break
			}
		} else if !strings.HasPrefix(frame.Function, "runtime.") {
			line := fmt.Sprintf("%s:%d", path.Base(frame.File), frame.Line)
			stack += fmt.Sprintf("\n    at %s (%s)", strings.TrimPrefix(frame.Function, "main."), line)
			if place == "" && strings.HasPrefix(frame.Function, "main.") {
				place = " at " + line
			}
		}
	}
	return fmt.Sprintf("panic%s: %v%s", place, cause, stack)
}
