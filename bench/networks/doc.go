// Package networks times graphs that are not language models, on any device: whole
// networks beside PyTorch, and single ops against their floors. It has only benchmarks.
//
//	python peer.py all-MiniLM-L6-v2 > peer.json
//	go test -bench 'Network|Embed' -device cuda -peer peer.json -kernels
//	go test -bench Sweep -benchtime 5x -device cuda -ceilings 3076,67000,702000
package networks
