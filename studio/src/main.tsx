import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { HttpError } from "./api/http";

const client = new QueryClient({
  defaultOptions: {
    // By default nothing is sent while the browser is offline, though the server may be local.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: (failures, error) => failures < 1 && !(error instanceof HttpError),
    },
  },
});

// A graph's nodes are sized by measuring their names.
await Promise.allSettled([document.fonts.load("13px Inter")]);

createRoot(document.getElementById("app") as HTMLElement).render(
  <QueryClientProvider client={client}>
    <App />
  </QueryClientProvider>,
);
