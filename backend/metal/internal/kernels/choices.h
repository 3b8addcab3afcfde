// A choice is one token's use of one expert. The scratch memory of a mixture holds a
// row of results for each choice, then a row of hidden values for each, and then these,
// at offsets that count words.
struct Choices {
  int choices, experts;
  int order_at;  // the choices, sorted by expert
  int buckets_at;
};

// Up to TILE_M of the sorted choices, all of one expert. Without a positive count it is empty.
struct Bucket { int expert, first, count; };
