"""Token generation beside onnxruntime-genai and llama.cpp. `__main__` has the commands."""
