package guard

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"testing"
	"unsafe"
)

// The live results of Make and MakeAtStart, by the address at which each touches its guard.
var ends, starts sync.Map

// Watch wraps every function in the struct that table points to, however deep in
// its fields and arrays. The test then fails unless it has called each of them with
// every slice and pointer against a guard page, once at its start and once at its end.
func Watch(t testing.TB, table any) {
	untried := map[string]bool{}
	watch(reflect.ValueOf(table).Elem(), "", untried)
	t.Cleanup(func() {
		for _, what := range slices.Sorted(maps.Keys(untried)) {
			t.Errorf("%s met no guard page", what)
		}
	})
}

func watch(v reflect.Value, path string, untried map[string]bool) {
	switch v.Kind() {
	case reflect.Struct:
		for field, member := range v.Fields() {
			watch(member, path+"."+field.Name, untried)
		}
	case reflect.Array:
		for i := range v.Len() {
			watch(v.Index(i), fmt.Sprintf("%s[%d]", path, i), untried)
		}
	case reflect.Func:
		if !v.IsNil() {
			wrap(reflect.NewAt(v.Type(), unsafe.Pointer(v.UnsafeAddr())).Elem(), path, untried)
		}
	}
}

func wrap(field reflect.Value, path string, untried map[string]bool) {
	kernel, edges := reflect.ValueOf(field.Interface()), map[int][2]string{}
	for i := range kernel.Type().NumIn() {
		if kind := kernel.Type().In(i).Kind(); kind == reflect.Slice || kind == reflect.Pointer {
			operand := fmt.Sprintf("operand %d of %s", i, path)
			edges[i] = [2]string{"the start of " + operand, "the end of " + operand}
			untried[edges[i][0]], untried[edges[i][1]] = true, true
		}
	}
	field.Set(reflect.MakeFunc(field.Type(), func(operands []reflect.Value) []reflect.Value {
		for i, edge := range edges {
			if _, ok := starts.Load(operands[i].Pointer()); ok || operands[i].IsNil() {
				delete(untried, edge[0])
			}
			if untried[edge[1]] && (operands[i].IsNil() || reachesEnd(operands[i])) {
				delete(untried, edge[1])
			}
		}
		return kernel.Call(operands)
	}))
}

// reachesEnd reports whether a slice ends at a guard page or, since a pointer has
// no length, whether it points into a slice that does.
func reachesEnd(operand reflect.Value) (found bool) {
	start := operand.Pointer()
	if operand.Kind() == reflect.Slice {
		_, found = ends.Load(start + uintptr(operand.Len())*operand.Type().Elem().Size())
		return found
	}
	for end, size := range ends.Range {
		if end.(uintptr)-start-1 < size.(uintptr) {
			return true
		}
	}
	return false
}
