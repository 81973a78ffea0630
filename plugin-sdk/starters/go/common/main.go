package main

// Go demands a main function, but never runs it in a plugin.
func main() {}
