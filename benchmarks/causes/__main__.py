from benchmarks.causes import main

main()
