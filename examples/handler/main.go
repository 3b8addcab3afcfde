// Handler serves a quantized matrix product over HTTP: it scores a query vector
// against a catalogue of 10,000 random items and returns the best five.
//
//	curl -d "[$(seq -s, 256)]" localhost:8080
package main

import (
	"context"
	"encoding/json"
	"errors"
	"log"
	"math/rand/v2"
	"net/http"
	"time"

	"github.com/heddle/heddle/backend"
	"github.com/heddle/heddle/backend/cpu"
	"github.com/heddle/heddle/graph"
	"github.com/heddle/heddle/quant"
	"github.com/heddle/heddle/tensor"
)

const (
	items, width = 10_000, 256
	concurrency  = 4
)

// A ranker shares one program, and so one copy of the catalogue, among its runners.
type ranker struct {
	query, best graph.Value
	idle        chan *graph.Runner
}

func newRanker(ctx context.Context, device backend.Device, catalogue []float32) (*ranker, error) {
	blocks := make([]byte, len(catalogue)/tensor.Q4_K.BlockSize()*tensor.Q4_K.BlockBytes())
	if err := quant.Quantize(tensor.Q4_K, blocks, catalogue); err != nil {
		return nil, err
	}
	matrix, err := tensor.FromBytes(tensor.Q4_K, blocks, len(catalogue)/width, width)
	if err != nil {
		return nil, err
	}

	g := graph.New()
	r := &ranker{query: g.Input(tensor.F32, width), idle: make(chan *graph.Runner, concurrency)}
	_, r.best = r.query.Linear(g.Weight(matrix)).TopK(5)
	program, err := g.Compile(ctx, device, nil, r.best)
	if err != nil {
		return nil, err
	}
	defer program.Close() // the runners keep its weights
	for range concurrency {
		runner, err := program.NewRunner()
		if err != nil {
			return nil, err
		}
		r.idle <- runner
	}
	return r, nil
}

func (r *ranker) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	var query []float32
	if err := json.NewDecoder(http.MaxBytesReader(w, request.Body, 1<<16)).Decode(&query); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	runner := <-r.idle
	defer func() { r.idle <- runner }()
	if err := graph.Set(runner, r.query, query); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var best [5]int32
	if err := errors.Join(runner.Run(request.Context()), graph.GetAt(runner, r.best, 0, best[:])); err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	json.NewEncoder(w).Encode(best)
}

func randomCatalogue() []float32 {
	catalogue := make([]float32, items*width)
	for i := range catalogue {
		catalogue[i] = float32(rand.NormFloat64())
	}
	return catalogue
}

func main() {
	device, err := cpu.Open(nil)
	if err != nil {
		log.Fatal(err)
	}
	handler, err := newRanker(context.Background(), device, randomCatalogue())
	if err != nil {
		log.Fatal(err)
	}
	server := http.Server{Addr: "localhost:8080", Handler: handler, ReadTimeout: time.Minute}
	log.Fatal(server.ListenAndServe())
}
