"""The mock's metric groups. Names, order and units are Intel's; descriptions and equations are our own."""
