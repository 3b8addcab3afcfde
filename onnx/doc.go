// Package onnx runs ONNX models on any of heddle's devices, with no cgo.
//
//	m, err := onnx.Open(ctx, "model.onnx", nil)
//	...
//	defer m.Close()
//	outputs, err := m.Run(ctx, map[string]*tensor.Tensor{"input_ids": ids, "attention_mask": mask})
//
// A model is translated into package graph and compiled when it first meets a set of
// shapes. The programs share one copy of the weights, and the latest are kept.
// docs/onnx.md lists the operators.
package onnx
