"""LangChain and LangGraph, through their callbacks."""
