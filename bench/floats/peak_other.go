//go:build !amd64

package main

func peak([]string, int) []contestant { return nil }
