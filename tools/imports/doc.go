// Package imports keeps the layers of docs/architecture.md apart. Its tests read the
// source of every platform, whatever its build tags.
package imports
