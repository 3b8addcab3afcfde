package tensor_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/heddle/heddle/internal/testenv"
	"github.com/heddle/heddle/tensor"
)

func TestSize(t *testing.T) {
	for _, c := range []struct {
		typ   tensor.Type
		shape tensor.Shape
		want  string
	}{
		{tensor.F32, nil, "4"},
		{tensor.F16, tensor.Shape{0, 5}, "0"},
		{tensor.Q4_K, tensor.Shape{3, 512}, "864"},
		{tensor.Q8_0, tensor.Shape{32, 172}, "not a multiple"},
		{tensor.Q8_0, nil, "not a multiple"},
		{tensor.F32, tensor.Shape{1 << 31, 1 << 31}, "too large"},
		{tensor.F32, tensor.Shape{0, 1 << 40, 1 << 40}, "too large"},
		{tensor.F32, tensor.Shape{-1, -1}, "negative"},
		{4, tensor.Shape{32}, "the type Q4_2 is not supported"},
		{1 << 31, tensor.Shape{32}, "Type(2147483648) is not supported"},
	} {
		size, err := c.typ.Size(c.shape)
		if err == nil && fmt.Sprint(size) != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%v%v: got %d, %v; want %s", c.typ, c.shape, size, err, c.want)
		}
	}
}

func TestParseType(t *testing.T) {
	if got, err := tensor.ParseType("q4_k"); got != tensor.Q4_K || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := tensor.ParseType(""); err == nil {
		t.Error("the empty name was accepted")
	}
}

func TestMismatchesAreErrors(t *testing.T) {
	if _, err := tensor.New([]float32{1, 2, 3}, 2, 2); err == nil {
		t.Error("three elements filled a shape of four")
	}
	integers, _ := tensor.New([]int32{1}, 1)
	if _, err := tensor.Data[float32](integers); err == nil {
		t.Error("I32 was read as float32")
	}
	short, _ := tensor.NewSource(tensor.F32, tensor.Shape{2}, bytes.NewReader(make([]byte, 9)), 2)
	if _, err := tensor.Read(short); err == nil {
		t.Error("a source that ends early was read")
	}
}

func TestPrintsAsNumPy(t *testing.T) {
	output, err := exec.Command(testenv.Python(t), "testdata/print.py").Output()
	if err != nil {
		t.Fatal(err)
	}
	var cases []struct {
		Type, Text string
		Shape      []int
		Data       []byte
	}
	if err := json.Unmarshal(output, &cases); err != nil || len(cases) == 0 {
		t.Fatalf("%d cases: %v", len(cases), err)
	}
	for _, c := range cases {
		typ, _ := tensor.ParseType(c.Type)
		x, err := tensor.FromBytes(typ, c.Data, c.Shape...)
		if err != nil {
			t.Fatal(err)
		}
		if got := x.String(); got != c.Text {
			t.Errorf("got\n%s\nwant\n%s", got, c.Text)
		}
	}
}

func ExampleNew() {
	t, err := tensor.New([]float32{1, 2.5, -3, 40, 0.125, 6}, 2, 3)
	if err != nil {
		panic(err)
	}
	fmt.Println(t.Type(), t.Shape())
	fmt.Println(t)
	// Output:
	// F32 [2 3]
	// [[ 1.     2.5   -3.   ]
	//  [40.     0.125  6.   ]]
}
