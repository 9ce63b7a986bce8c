"""What is kept on disk between processes. All of it is disposable: any fault in it costs only time."""
