import { MutationCache, QueryCache, QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { App } from "./App";
import { hasStatus, Refusal } from "./api/http";

// Revoked credentials lead back to the sign-in at once, without waiting for the next poll.
function checkSession(error: Error) {
  if (hasStatus(error, 401) && !client.getQueryState(["session"])?.error) {
    void client.refetchQueries({ queryKey: ["session"] }, { cancelRefetch: false });
  }
}

const client: QueryClient = new QueryClient({
  queryCache: new QueryCache({ onError: checkSession }),
  mutationCache: new MutationCache({ onError: checkSession }),
  defaultOptions: {
    // By default nothing is sent while the browser is offline, though the server may be local.
    mutations: { networkMode: "always" },
    queries: {
      networkMode: "always",
      retry: (failures, error) => failures < 1 && !(error instanceof Refusal),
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
