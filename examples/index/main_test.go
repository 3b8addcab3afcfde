package main

func Example() {
	main()
	// Output:
	// of 100 rows, the nearest to row 93 is row 93
	// of 10000 rows, the nearest to row 9993 is row 9993
}
