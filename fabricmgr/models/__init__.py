"""What the API takes and returns, shared by the server and the client."""
