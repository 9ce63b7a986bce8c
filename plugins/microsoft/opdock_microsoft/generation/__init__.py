"""The operators that generate text. Each is a Loop around the model that its subgraphs hold."""
