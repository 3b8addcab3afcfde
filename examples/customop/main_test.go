package main

func Example() {
	main()
	// Output:
	// [[ 2.  6.  1.  5.  0.]
	//  [ 0.  0.  0.  0. 45.]]
}
