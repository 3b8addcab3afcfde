module github.com/heddle/heddle/bench/floats

go 1.26.0

replace github.com/heddle/heddle => ../..

require (
	github.com/heddle/heddle v0.0.0-00010101000000-000000000000
	gonum.org/v1/gonum v0.18.0
)

require (
	github.com/dlclark/regexp2/v2 v2.15.0 // indirect
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/text v0.45.0 // indirect
)
