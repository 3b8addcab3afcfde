// Package imports holds the tree to the diagram in docs/architecture.md. Its tests read the
// source of every platform, whatever its build tags.
package imports
