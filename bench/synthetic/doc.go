// Package synthetic provides language models with random weights in the shapes
// of real ones, for measuring speed without a download.
package synthetic
