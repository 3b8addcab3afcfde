module github.com/heddle/heddle/backend/cpu/internal/_asm

go 1.26.0

replace github.com/heddle/heddle => ../../../..

require (
	github.com/mmcloughlin/avo v0.6.0
	github.com/heddle/heddle v0.0.0-00010101000000-000000000000
)

require (
	github.com/klauspost/cpuid/v2 v2.4.2 // indirect
	github.com/x448/float16 v0.8.4 // indirect
	golang.org/x/mod v0.44.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
	golang.org/x/sys v0.51.0 // indirect
	golang.org/x/tools v0.54.0 // indirect
)
