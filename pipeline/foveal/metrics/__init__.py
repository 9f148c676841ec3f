"""Quality metrics for retrieval, classification, saliency maps and shot detection."""
